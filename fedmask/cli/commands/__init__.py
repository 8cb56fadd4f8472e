"""The core commands. The server, the client and the simulator add theirs through entry points."""
