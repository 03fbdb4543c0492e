"""Stand-ins for the bank: its core, STR gateway, identity provider and operators."""
