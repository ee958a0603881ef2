"""What the recipes of `face` and `face-permissive` share."""
