"""Types shared by the job, the state store and the destinations. No I/O."""
