#pragma once

/* Seconds on a clock that never steps. Every process of a host reads the same one. */
double clock_seconds(void);

/* The CPU time of the calling thread. */
double clock_thread_seconds(void);

/* Until that time on clock_seconds, which may have passed. */
void clock_sleep_until(double moment);
