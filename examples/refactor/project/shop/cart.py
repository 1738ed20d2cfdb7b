from shop.money import fmt


def total(prices):
    return f"Total: {fmt(sum(prices))}"
