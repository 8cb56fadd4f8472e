"""The protocol between the server and its clients. Nothing here imports torch or Flower."""
