"""How each mistake shows against a reference: a file for each code, with a function `against`."""
