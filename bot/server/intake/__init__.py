"""`POST /webhook`: checks a delivery, stores it and answers. It never calls GitHub."""
