"""From uncertain parameters to uncertain fields, and their maps."""
