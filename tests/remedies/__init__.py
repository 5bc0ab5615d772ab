"""Every remedy that the product can print, followed from a failure to a pass."""
