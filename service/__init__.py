"""The API, cameras, command line, console and client."""
