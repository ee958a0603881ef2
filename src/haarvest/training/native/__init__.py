"""The native training method: a soft cascade of lookup tables over channel features."""
