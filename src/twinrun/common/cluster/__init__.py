"""Run work as submitit's jobs, on Slurm or in a rehearsal on this machine. Sweeps, compare and tune share this."""
