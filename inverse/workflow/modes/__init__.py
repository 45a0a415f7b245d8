"""The posterior's peaks, and the Gaussians that fit there."""
