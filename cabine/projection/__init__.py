"""A SQLite copy of a lane's topics, for the API and the console. It can be deleted at any time, and is then rebuilt."""
