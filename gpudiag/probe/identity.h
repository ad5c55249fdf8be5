/* Who this process is. */
#pragma once

/* Its rank in a parallel job, or -1. Needs no lock. */
long identity_rank(void);
void identity_record(void);
