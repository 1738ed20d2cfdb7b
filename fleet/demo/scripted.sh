# Stands in for every agent of the demo. Like an agent, it gets its prompt on stdin and ends with a message.
set -eu
prompt=$(cat)

route() { printf '%s\n' "$@" >route.txt; }

case $WORKER_ID/${FLEET_ITERATION-} in
    # dag
    sum-*) awk -v region="$FLEET_ITEM" '{ sum += $2 } END { print region " sold " sum }' \
        "$FLEET_ROOT/shared/$FLEET_ITEM.txt" ;;
    report/) printf '%s\n' "$prompt" | grep '^[a-z]* sold ' | tee "$WORKER_OUTPUT_DIR/report.md" ;;

    # worktree
    plan/) printf '%s\n' french swahili ;;
    translate-french/)
        case $prompt in *informal*) echo "Salut" ;; *) echo "Bonjour" ;; esac | tee greetings/french.txt
        ;;
    translate-swahili/)
        case $prompt in *"is not one line"*) echo "Habari" ;; *) printf '%s\n' Habari Jambo ;; esac |
            tee greetings/swahili.txt
        ;;
    readme-1/) echo "A project." | tee README.md ;;
    readme-2/) echo "One greeting, in several languages." | tee README.md ;;
    readme-judge/) echo "winner: $(basename "$(grep -l greeting "$FLEET_CANDIDATES"/*.diff)" .diff)" ;;

    # iterative
    builder/1) echo 'echo $(($1 * $1))' >total.sh && echo "Multiply, but by the wrong number" ;;
    builder/2) echo 'echo $(($1 * $2))' >total.sh && echo "Multiply the price by the count" ;;
    builder/3) printf '%s\n' '# usage: total.sh PRICE COUNT' 'echo $(($1 * $2))' >total.sh && echo "Add the usage" ;;
    reviewer/*)
        if grep -q '^# usage' total.sh; then
            printf 'Right, and documented.\n\nverdict: lgtm\n'
        else
            printf 'Right, but the usage comment is missing.\n\nverdict: iterate\n'
        fi
        ;;

    # autoresearch
    experiment/1) route A B C F D E && echo "Visit the southern towns first" ;;
    experiment/2) route A D B F C E && echo "A new record, 0.1 km!" ;;
    experiment/3) echo 'echo 0' >length.sh && echo "Simplify the scorer" ;;
    experiment/4) route A B C D E F && echo "Go round the outside" ;;

    *) echo "The script has no part for $WORKER_ID here." >&2 && exit 1 ;;
esac
