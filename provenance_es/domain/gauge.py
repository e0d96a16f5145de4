"""How many of our tokens a model's next view may take, going by what its provider has reported.

The budget is meant in the provider's tokens, and a view is measured in ours. So each report gives one point, ours
against theirs, and the view may grow from there until their count would reach the budget. A lower allowance does not
by itself change a view: it only brings the next prune forward, so the provider's cache lasts from prune to prune.
"""

from typing import NamedTuple

# Rates are in thousandths: their tokens for one of ours.
_ONE = 1000
# What a provider may add to any request, such as its own prompt for tools.
_OVERHEAD = 600
# A count that is this many times ours, or as far below, is not believed.
_ABSURD = 8


class Gauge(NamedTuple):
    """`allowance` follows the usage, and `ceiling` the "too long" errors. The rest is of the last report believed."""

    allowance: int
    ceiling: int
    ours: int = 0
    theirs: int = 0
    rate: int = _ONE
    doubting: bool = False

    @property
    def most(self) -> int:
        return min(self.allowance, self.ceiling)

    def counted(self, ours: int, theirs: int, budget: int) -> "Gauge":
        """After the provider counted a view. A count far from the expected one is believed when a second follows."""
        if not 0 < ours <= _ABSURD * theirs or theirs > _ABSURD * ours + _OVERHEAD:
            return self
        expected = self.theirs + (ours - self.ours) * self.rate // _ONE
        surprising = 2 * theirs > 3 * expected + 2 * _OVERHEAD or 2 * expected > 3 * theirs + 2 * _OVERHEAD
        if surprising and self.ours and not self.doubting:
            return self._replace(doubting=True)
        # Two reports tell the rate from the overhead. One bounds it, the more tightly the larger its view.
        slope = _ONE * (theirs - self.theirs) // (ours - self.ours) if 0 < self.ours != ours else self.rate
        rate = max(_ONE, _ONE * (theirs - _OVERHEAD) // ours, min(slope, _ONE * theirs // ours, _ONE * _ABSURD))
        margin = min(budget // 32, max(theirs - ours, 0))
        allowance = ours + (budget - margin - theirs) * _ONE // rate
        return Gauge(max(allowance, budget // _ABSURD), self.ceiling, ours, theirs, rate)

    def refused(self, ours: int, fitted: int, again: bool, theirs: int | None, limit: int | None) -> "Gauge":
        """After a view was too long. `fitted` is the view before it, and `again` says that that was too long too.

        The error may state the provider's count and its limit. Without them, the last size that fitted is the guess.
        """
        if limit and not theirs:
            theirs = self.theirs + (ours - self.ours) * self.rate // _ONE
        if limit and theirs and ours // _ABSURD < theirs and limit < theirs and not again:
            guess = ours * limit // theirs * 15 // 16
        else:
            guess = max(fitted if fitted < ours else 0, ours // (3 if again else 2))
        return self._replace(ceiling=min(self.ceiling, guess, ours * 7 // 8))
