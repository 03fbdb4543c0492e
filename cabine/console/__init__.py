"""The operators' console. Its pages are rendered here and have no JavaScript, so none can be made to run any."""
