"""Graph rewrites that give ranks, pools, norms, convolutions and other layers a legal form."""
