"""LRU in Python. As a script, it times embsim's replay of it: python_lru.py TRACE ROWS."""

import sys
import time
from collections import OrderedDict


class Lru:
    def __init__(self, rows: int) -> None:
        self.order: OrderedDict[int, None] = OrderedDict()

    def hit(self, key: int) -> bool:
        if key not in self.order:
            return False
        self.order.move_to_end(key)
        return True

    def evict(self) -> int:
        return self.order.popitem(last=False)[0]

    def insert(self, key: int) -> None:
        self.order[key] = None


if __name__ == "__main__":
    import embsim

    start = time.process_time()
    result = embsim.replay(sys.argv[1], policy=Lru, cache_rows=int(sys.argv[2]))
    print(time.process_time() - start, result["results"][0]["misses"])
