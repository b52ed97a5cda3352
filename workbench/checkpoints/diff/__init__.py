"""Two lanes' weights, compared tensor by tensor in bounded memory."""
