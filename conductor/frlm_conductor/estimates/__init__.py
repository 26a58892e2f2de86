"""`--estimate`: what a run would take, found by running its program against stand-in answers."""
