"""What a verdict costs in solves, by which every choice between training and checking is made."""

import math
from dataclasses import dataclass

from inverse.checks.shift import UNSEEN

# The bound is the largest of some estimates, each about two standard errors from zero, plus a
# margin of about three. One standard error is the sd of w over the root of the solves.
_STANDARD_ERRORS = 5.0
CORRECTABLE = 1.2
"""Above this sd of w, under a quarter of the weighted draws are effective."""


@dataclass(frozen=True)
class Costs:
    """Each is a function of `spread`, the sd of w."""

    tolerance: float
    ess: float
    exact: bool

    def audit(self, spread: float) -> int:
        """The draws to solve for a bound within the tolerance."""
        margin = (_STANDARD_ERRORS * min(spread, 1e3) / self.tolerance) ** 2
        return max(math.ceil(margin + 1.2 * UNSEEN / self.tolerance), 16)

    def usual(self, unknowns: int) -> int:
        """For a search, an emulator and its audit, as the suite's smooth problems take them."""
        return 50 + 6 * unknowns + self.audit(0)

    def correction(self, spread: float) -> float:
        """For a normal w, the share exp(−spread²) of the weighted draws is effective."""
        return 1.1 * self.ess * math.exp(min(spread, 10) ** 2)

    def worth_auditing(self, spread: float) -> bool:
        """An audit may still fail, so it must cost less than half of a correction."""
        return (
            not self.exact
            and spread < CORRECTABLE
            and self.audit(spread) < self.correction(spread) / 2
        )

    def verdict(self, spread: float) -> float:
        """By the way that would be taken."""
        return self.audit(spread) if self.worth_auditing(spread) else self.correction(spread)

    def pays(self, solves: int, spread: float, spread_after: float) -> bool:
        """Whether training saves more solves than it takes."""
        return spread > CORRECTABLE or self.verdict(spread) - self.verdict(spread_after) > solves
