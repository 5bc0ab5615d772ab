"""What each runtime refuses or computes wrongly, as versioned rules."""
