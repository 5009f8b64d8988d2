"""Binary, count and survival responses: their likelihoods, and the fits and screens that serve them all."""
