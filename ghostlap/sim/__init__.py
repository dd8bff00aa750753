"""Stand-ins for the Unity simulator."""
