"""Puts secrets into requests, and takes them out of responses. Only connections to a secret's hosts come here."""
