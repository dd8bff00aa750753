"""What a network is shown: the prepared picture, the moments of a window, and labels that span several rows."""
