import random
import sys

GAIN = 0
noise = random.Random(f"{sys.argv[1]} {GAIN}")
print("val_loss:", 1 - GAIN + noise.gauss(0, 0.01), "test_loss:", 1 - GAIN + noise.gauss(0, 0.01))
