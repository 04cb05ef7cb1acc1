"""Parse, call the API, show. Nothing else prints."""
