"""From a Python type to a JSON schema, and from JSON back to a value of that type."""
