"""Write a request once, for any stack."""
