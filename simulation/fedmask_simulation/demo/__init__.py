"""`fedmask demo`: a real server and real sites, as processes on loopback."""
