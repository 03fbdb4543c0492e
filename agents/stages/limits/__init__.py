"""The limits stage: the rules and limits of each payer's account, and the orders that wait there."""
