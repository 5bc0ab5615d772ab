"""What LiteRT refuses, leaves to the CPU or computes wrongly, judged from the file alone."""
