"""Every public function, option and type of input, timed over seeded random shapes."""
