from shop.money import fmt


def line(name, cents):
    return f"{name:<8}{fmt(cents)}"
