"""Other people's models: reading their files, and finding how their pictures were prepared."""
