# Every greeting is one line.
for file in greetings/*.txt; do
    [ "$(grep -c . "$file")" = 1 ] || { echo "$file is not one line" && exit 1; }
done
