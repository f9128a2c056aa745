"""What the NumPyro and BlackJAX backends share."""
