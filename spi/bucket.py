"""Our copy of ICOM's token bucket, so that we wait our turn instead of being refused."""

# The most that one of our messages carries, unless they are scheduled payments.
TRANSACTIONS_PER_MESSAGE = 10


def cost(name: str, transactions: int) -> float:
    """The tokens that a message of this type takes."""
    return {"pacs.008": transactions, "trck.002": transactions, "pacs.002": 0.2 * transactions}.get(name, 1)


class Bucket:
    def __init__(self, capacity: float, refill_per_second: float, now_s: float) -> None:
        self._capacity = capacity
        self._refill_per_second = refill_per_second
        self._tokens = capacity
        self._counted_at_s = now_s

    def wait_s(self, tokens: float, reserve: float, now_s: float) -> float:
        """How long until `tokens` can be taken, and still leave the share `reserve` of the bucket."""
        self._tokens = min(self._capacity, self._tokens + (now_s - self._counted_at_s) * self._refill_per_second)
        self._counted_at_s = now_s
        lacking = min(tokens + reserve * self._capacity, self._capacity) - self._tokens
        return max(0, lacking) / self._refill_per_second

    def take(self, tokens: float) -> None:
        self._tokens -= tokens

    def empty(self, now_s: float) -> None:
        """Drops all tokens, after a 429: ICOM's bucket is emptier than we thought."""
        self._tokens = 0
        self._counted_at_s = now_s
