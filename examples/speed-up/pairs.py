def close_pairs(values, distance):
    """How many pairs of values are at most `distance` apart."""
    count = 0
    for index, first in enumerate(values):
        for second in values[index + 1 :]:
            if abs(first - second) <= distance:
                count += 1
    return count
