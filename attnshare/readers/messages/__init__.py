"""The one door for chat logs. Each vendor's form is read into the same value, and what is not understood is refused."""
