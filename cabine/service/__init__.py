"""The one layer behind the API, the console and the operators' command line.

It reads a lane's projection, and writes only orders, commands and audit records. It decides who may do what.
"""
