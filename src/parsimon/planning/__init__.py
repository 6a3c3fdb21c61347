"""What a design would allow, were a supposed structure the truth."""
