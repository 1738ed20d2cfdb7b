total=$(sh total.sh 3 4)
[ "$total" = 12 ] || { echo "4 items at 3 each came to $total, not 12" && exit 1; }
