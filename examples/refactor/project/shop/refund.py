from shop.money import fmt


def notice(cents):
    return f"We will return {fmt(cents)}."
