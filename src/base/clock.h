#pragma once

/* Seconds on a clock that never steps. Every process of a host reads the same one. */
double clock_seconds(void);

/* The CPU time of the calling thread. */
double clock_thread_seconds(void);
