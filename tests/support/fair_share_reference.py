"""KAI's division, step by step and in exact fractions."""

from fractions import Fraction

from extender.model.queue import UNLIMITED

UNIT = 1000


def divide_slowly(total, queues):
    quotas, caps, weights, priorities, _ = zip(*queues, strict=True)
    shares = [min(total if q == UNLIMITED else q, cap) for q, cap in zip(quotas, caps, strict=True)]
    left, fractions = total - sum(shares), {}
    for priority in sorted(set(priorities), reverse=True):
        again = True
        while again and left > 0:
            wanting = [
                at
                for at, share in enumerate(shares)
                if priorities[at] == priority and share < caps[at] and weights[at]
            ]
            pool, again = left, False
            for at in wanting:
                offer = Fraction(pool * weights[at], sum(weights[each] for each in wanting))
                need = caps[at] - shares[at]
                grant = need if need <= offer else offer // UNIT * UNIT
                again |= need < offer
                if need <= offer:
                    fractions.pop(at, None)
                elif offer > grant:
                    fractions[at] = offer - grant
                shares[at] += grant
                left -= grant
    for at in sorted(fractions, key=lambda at: (-priorities[at], -fractions[at], at)):
        grant = min(UNIT, left, caps[at] - shares[at])
        shares[at] += grant
        left -= grant
    return shares
