from shop import cart, receipt, refund

assert cart.total([150, 275]) == "Total: $4.25"
assert receipt.line("tea", 305) == "tea     $3.05"
assert refund.notice(1000) == "We will return $10.00."
print("The shop works.")
