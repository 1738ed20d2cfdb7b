# Prints the length of the round trip in route.txt, which must visit each town in towns.txt once.
[ "$(sort route.txt)" = "$(cut -d ' ' -f 1 towns.txt)" ] || { echo "Visit each town once." >&2 && exit 1; }
LC_ALL=C awk '
    NR == FNR { x[$1] = $2; y[$1] = $3; next }
    { stop[n++] = $1 }
    END {
        for (i = 0; i < n; i++) {
            from = stop[i]; to = stop[(i + 1) % n]
            km += sqrt((x[from] - x[to]) ^ 2 + (y[from] - y[to]) ^ 2)
        }
        printf "METRIC km=%.2f\n", km
    }' towns.txt route.txt
