#!/usr/bin/env bash
# Invocations that real Slurm and the built-in scheduler must answer alike. Each case begins at ##, and runs in an empty
# folder on an idle cluster: cn1 and cn2, of four cores each, in the partitions all and main, and cn2 in gpu too.
# Output and exit status are compared. Error output is where a case redirects it.
# shellcheck disable=SC2016,SC2012
exec 2>/dev/null
submit() { sbatch --parsable "$@"; }
plain() { sed "s,$PWD,HERE,g"; }
undated() { sed -E 's/[0-9]{4}-[0-9-]{5}T[0-9:]{8}/YYYY-MM-DDTHH:MM:SS/g'; }
try() { "$@" 2>&1; echo "[$?]"; }
status() { "$@" >/dev/null; echo "[$?]"; }
await() { until eval "$1"; do sleep 0.1; done; }
queued() { await "[[ \$(squeue -h -j $1 -t all -o '$2' | sort | xargs) == '$3' ]]"; }
# Slurm's own --wait looks after 2, 10 and 42 s.
finish() { queued "$(submit "$@")" %T COMPLETED; }
# Slurm's accounts hear of a job bit by bit, and call it "allocation" at first.
accounted() { await "[[ \$(sacct -nP -j $1 -o state,jobname | grep -v allocation | grep -oE '^[A-Z]+' | xargs) == '$2' ]]"; }
printf '#!/bin/sh\nfor name; do echo "$name=$(printenv "SLURM_$name")"; done\n' | install /dev/stdin show
PATH=$PATH:$PWD

## sinfo
sinfo -p main
sinfo -p gpu -N
sinfo -p main -s
sinfo -p gpu -l | sed 1d
sinfo -h -o %P | sort
sinfo -h -n cn2 -p gpu -o '%R|%a|%D|%t|%T|%c|%C|%F|%A|%N|%E'
sinfo -p main -O partition:8,nodes:.6,statelong:.8,cpusstate:.16
sinfo -h -N -p main -S -N -o %N
sinfo -h -t idle -o '%D %N'
sinfo -R

## host lists
try scontrol show hostnames 'Rack[08-10],b,b'
try scontrol show hostlist n3,n1,n2,login
try scontrol show hostlistsorted n3,n1,n2
SLURM_NODELIST='cn[1-2]' try scontrol show hostname

## nodes and partitions in scontrol
scontrol show node cn2 | grep -oE '(NodeName|CPUAlloc|CPUTot|State)=\S+'
scontrol -o show partition gpu | grep -oE '\b(PartitionName|Default|MaxTime|Nodes|State|TotalCPUs|TotalNodes)=\S+'
scontrol show config | grep ^MinJobAge
try scontrol show node cn9
try scontrol show partition none
try scontrol show res

## refusals
printf '#!/bin/sh\ntrue\n' >job.sh
echo true >bare.sh
for line in 'sbatch missing.sh' 'sbatch bare.sh' 'sbatch --colour job.sh' 'sbatch -t soon job.sh' 'sbatch -p none job.sh' \
    'sbatch --mem=1G --mem-per-cpu=1G job.sh' 'squeue --colour' 'squeue -t tired' 'squeue -j x' 'sacct -o colour' 'sacct -j x' \
    'scancel -s COLOUR 1' 'scancel 99999' 'scontrol colour' 'scontrol hold 99999' 'scontrol update jobid=1 colour=red' \
    'srun' 'srun --jobid=99999 true' 'sacct -nu user1 -o Account%256 | tail -1'; do
    # shellcheck disable=SC2086
    echo "$line $(status $line)"
done
try sbatch </dev/null
try sbatch --wrap true job.sh
try squeue -j 99999
try squeue -j 99998,99999
try scancel
try scancel x
try scancel -s USR1 99999
try scontrol show job 99999
try sacct -j 99999

## a script with arguments, its variables and its file
printf '#!/bin/bash\n#SBATCH -J header -t 5 --mem=100\necho "$#: $1"\nshow %s\n' \
    'JOB_NAME JOB_PARTITION JOB_NODELIST NODELIST JOB_NUM_NODES NNODES NTASKS NPROCS CPUS_PER_TASK CPUS_ON_NODE TASKS_PER_NODE JOB_CPUS_PER_NODE MEM_PER_NODE JOB_USER JOB_UID JOB_ID JOBID SUBMIT_DIR PROCID' >job.sh
a=$(submit -H -J flag -p gpu -n 2 -c 2 job.sh 'one word' -t)
rm job.sh
scontrol release "$a"
queued "$a" %T COMPLETED
plain <"slurm-$a.out" | grep -v '^JOB_\?ID='
grep -c "^JOB_\?ID=$a$" "slurm-$a.out"
accounted "$a" 'COMPLETED COMPLETED'
sacct -j "$a" -o jobname,partition,alloccpus,state,exitcode,nodelist%-8,timelimit,reqmem,user,state%10
sacct -j "$a" -p -o jobid,jobidraw,ntasks%3 | sed "s/^$a/A/; s/|$a\([.|]\)/|A\1/" | cut -d '|' -f 1,2,4
sacct -X -n --parsable2 --name flag --format=Start,End,WorkDir --starttime now-1hour --endtime now | undated | plain

## a script on standard input, and exit statuses
printf '#!/bin/sh\necho out; echo err >&2; exit 3\n' | sbatch -W -J piped -o 'out.%x.%u' -e err | tr -d 0-9
echo "[${PIPESTATUS[1]}]"
head out.* err
a=$(submit -J crash --wrap 'kill -9 $$')
b=$(submit -J three --wrap 'exit 3')
queued "$a,$b" %t 'F F'
squeue -h -t all -j "$a,$b" -S j -O Name,StateCompact,Reason
accounted "$a,$b" 'FAILED CANCELLED FAILED FAILED'
sacct -nP -j "$a,$b" -o jobname,state,exitcode

## what waits, and why
a=$(submit -H -J longer-than-eight -t 1-2 --comment=note --mem=2G -p main --wrap true)
b=$(submit -d "afterok:$a" -t 90 -N 2 -p main --wrap true)
c=$(submit -b now+1hour -p main --wrap true)
queued "$a,$b,$c" %r 'BeginTime Dependency JobHeldUser'
squeue | cut -c 19-
squeue -l --me | sed 1d | cut -c 19-
squeue -h -u user1 -S i -o '%i|%T|%l|%L|%D|%C|%k|%E|%B|%N|%K|%Z|%.3j|%5t|' | sed -E "s/^[0-9]+/ID/; s/ok:$a/ok:A/; s,$PWD,HERE,"
squeue -h --job "$a" -O 'Name:.5,State:9|,MinMemory:|,Reason'
squeue -h -n longer-than-eight -t pd -o %m
squeue -h -t R
scontrol update JobId="$a" TimeLimit=10 Name=short
scontrol show job "$a" | grep -oE '\b(JobName|UserId|JobState|Reason|TimeLimit|StartTime|Partition|NumCPUs|WorkDir|Comment|StdIn)=\S+' | plain
scontrol write batch_script "$a" -
scancel "$a"
queued "$b" %r DependencyNeverSatisfied
scancel -u user1 -t pending
squeue -h -t all -j "$a,$b,$c" -o %T

## an array
a=$(submit -p gpu -a 1-4,9%2 -o 'part-%2a' --wrap 'echo $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT $SLURM_ARRAY_TASK_MAX; exec sleep 600')
queued "$a" '%t %r' 'PD JobArrayTaskLimit R None R None'
squeue -h -j "$a" -o '%i %t %K %R' | sed "s/^$a/A/" | sort
squeue -h -r -j "$a" -o '%i %t' | sed "s/^$a/A/" | sort
squeue -h -j "${a}_4" -o '%i %t' | sed "s/^$a/A/"
await '[[ -s part-01 && -s part-02 ]]'
cat part-*
scancel "${a}_[3-4]" "${a}_1"
await '[[ -s part-09 ]]'
await "[[ \$(squeue -h -j $a -o %K | sort | xargs) == '2 9' ]]"
scancel "$a"
accounted "${a}_2" 'CANCELLED CANCELLED'
sacct -nP -j "${a}_2" -o jobid,exitcode | sed "s/^$a/A/"

## dependencies
a=$(submit -H -J chain --wrap 'echo first >>order; false')
b=$(submit -d "afternotok:$a" -J chain --wrap 'sleep 0.3; echo second >>order')
c=$(submit -d singleton -J chain --wrap 'echo third >>order')
scontrol release "$a"
queued "$c" %t CD
cat order

## variables that go along
export ONE=1 TWO=2
for list in ALL,THREE=3 NONE ONE,THREE=3; do
    SBATCH_JOB_NAME=named finish --export="$list" -o "with-$list" --wrap 'echo $SLURM_JOB_NAME:$ONE:$TWO:$THREE' &
done
wait
cat with-*

## signals
cat >job.sh <<'END'
#!/bin/bash
trap 'echo script USR1' USR1; trap 'echo script USR2' USR2
srun bash -c 'trap "echo step USR1" USR1; trap "echo step USR2" USR2; touch ready; while :; do sleep 0.1; done 2>/dev/null' &
while :; do sleep 0.1; done
END
a=$(submit -o out -e /dev/null job.sh)
await '[[ -e ready ]]'
scancel "$a" --signal SIGUSR1
await 'grep -q USR1 out'
scancel -b -s 12 "$a"
await 'grep -q USR2 out'
cat out
scancel "$a"

## steps in a job
cat >job.sh <<'END'
#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2
srun -l bash -c 'echo $SLURM_NODEID $SLURM_LOCALID $SLURM_GTIDS $SLURM_NTASKS $SLURM_STEP_ID $SLURM_STEP_TASKS_PER_NODE' | sort
srun -n 3 -l printenv SLURM_NODEID | sort
srun -N 1 -n 1 -w cn2 bash -c 'echo $SLURMD_NODENAME; show STEP_ID STEP_NODELIST NTASKS NNODES JOB_NUM_NODES'
echo word | srun -n 2 cat
srun -n 2 -o 'step-%s-%t-%n' printenv SLURM_PROCID
head step-*
srun -N 1 -n 1 -w cn1 sh -c 'exit 4' 2>&1; echo "[$?]"
srun -n 5 true 2>/dev/null; echo "[$?]"
srun -n 5 -O echo over
srun -N 1 -n 1 ./missing 2>/dev/null; echo "[$?]"
srun -K -n 2 sh -c '[ $SLURM_PROCID = 0 ] && exit 9; sleep 600' 2>/dev/null || echo killed
env -i PATH="$PATH" SLURM_JOB_ID="$SLURM_JOB_ID" $(env | grep -v ^SLURM | grep -E '^[A-Z_]+=[^ ]*$') srun -N 1 -n 1 --cpu-bind=q show NTASKS STEP_NUM_NODES
scontrol show hostnames | sort
END
finish -o out -e /dev/null job.sh
cat out

## steps wait for each other's cores
cat >job.sh <<'END'
#!/bin/bash
for n in 1 2 3 4; do
    srun -Q --exclusive -n 1 sh -c '(mkdir one || mkdir two) 2>/dev/null && touch $0.ran; sleep 0.3; rmdir two || rmdir one' $n 2>/dev/null &
done
wait
END
finish -N 1 -n 2 --mem-per-cpu=100 -o /dev/null job.sh
ls ./*.ran

## whole nodes
finish --exclusive -o out --wrap 'echo $SLURM_CPUS_ON_NODE $SLURM_JOB_CPUS_PER_NODE'
cat out

## srun outside a job
echo word | srun -Q -n 2 -l -p gpu sh -c 'cat; echo $SLURMD_NODENAME $SLURM_JOB_NAME ${PWD##*/}' | sort
try srun -Q -w cn1 -n 2 sh -c 'exit $((SLURM_PROCID * 3))' | sort
status srun sh -c 'kill -9 $$'
script -qec "srun -Q --pty sh -c 'test -t 0 && echo a terminal; exit 5'" /dev/null </dev/null | tr -d '\r\0' | grep -o 'a terminal'
echo "[${PIPESTATUS[0]}]"

## salloc
try salloc -N 2 -n 2 bash -c 'show JOB_NUM_NODES NTASKS TASKS_PER_NODE JOB_NAME; srun printenv SLURMD_NODENAME | sort; exit 4' |
    grep -vE 'revoked|Pending|queued|has been alloc' | sed -E 's/allocation [0-9]+/allocation ID/'
a=$(salloc --no-shell -w cn2 2>&1 | grep -o 'Granted.*' | tr -dc 0-9)
squeue -h -j "$a" -o '%T %N'
srun --jobid="$a" printenv SLURMD_NODENAME
scancel "$a"

## how workflow tools ask about a job that waits
a=$(submit -H -J waits -t 0:90 --mem=100 --cpus-per-task=2 --signal=B:INT@30 --wrap=true)
b=$(submit -H -J runs -a 1-2 --wrap true)
ids() { sed -E "s/^(\W?)$a\b/\1A/; s/^${b}_/B_/" | undated; }
queued "$a,$b" %r 'JobHeldUser JobHeldUser'
accounted "$a" PENDING
# Toil
sinfo -a -o '%P %l %p %c' | sort
squeue -h -j "$a" --format '%i %t %M' | ids
sacct -n -j "$a" --format JobIDRaw,State,ExitCode -P -S 1970-01-01 | ids
# Parsl
status sacct -X
sacct -X --noheader --format=jobid,state%20 --job "$a,99999" | xargs | ids
squeue --noheader --format='%i %t' --job "$a,99999" | ids
# PSI/J, Nextflow and batchspawner
squeue -O JobArrayID,StateCompact,Reason -t all --me | grep -E "^(JOBID|$a) " | ids | xargs
squeue --noheader -o '%i %t' -t all -p all -u user1 | grep "^$a " | ids
squeue -h -j "$a" -o '%T %B'
# batchtools
squeue --user=user1 --states=PD --noheader --format=%i -r | ids | sort
squeue --user=user1 --states=R,S,CG --noheader --format=%i -r
squeue --states=PD --noheader --format=%j -n waits --clusters="$(scontrol show config | awk '/^ClusterName/ { print $3 }')"
# AiiDA
SLURM_TIME_FORMAT=standard squeue --noheader -o '%i^^^%t^^^%r^^^%B^^^%u^^^%D^^^%C^^^%R^^^%P^^^%l^^^%M^^^%S^^^%j^^^%V' --jobs="$a,$a" | ids
status sacct --format="$(sacct --helpformat | xargs | tr ' ' ,)" --parsable --jobs="$a"
# Open OnDemand, whose separators are control characters
squeue --all --states=all --noconvert -j "$a" -o $'\x1e%A\x1f%b\x1f%c\x1f%d\x1f%f\x1f%h\x1f%H\x1f%I\x1f%J\x1f%O\x1f%X\x1f%z' | ids | cat -v
sinfo -h -N -p main -O 'nodelist:|,prioritytier:|,maxcpuspernode:|,allocnodes:|'
# Snakemake's profiles
sacct -P -b -j "$a" -n | ids
sacct -j "$a" --format State --noheader | head -n 1 | awk '{ print $1 }'
scontrol -o show job "$a" | grep -oE '(JobState|TimeLimit)=\S+'
# Cromwell
status squeue -j "$a"
try scancel -Q "$a" "${b}_1" "${b}_2"

## how workflow tools submit
mkdir there
# Cromwell, and Toil's quoted values
finish -J cromwell_1 -D "$PWD/there" -o "$PWD/out" -e "$PWD/err" -t 600 -p main -c 2 --mem-per-cpu 100 \
    --export="ALL,LIST='a,b',NEXT=c" --wrap 'pwd; echo $LIST $NEXT; show SUBMIT_DIR MEM_PER_CPU' &
# batchspawner
KEPT=1 LOST=2 finish <<END &
#!/bin/bash
#SBATCH --output=$PWD/spawner_%x.log
#SBATCH --job-name="hub"
#SBATCH --chdir=there
#SBATCH --export=PATH,KEPT
srun sh -c 'echo \$KEPT:\$LOST \${PWD##*/}'
END
# Parsl's launcher, and ipyparallel's engines
finish --nodes=1 --time=5 --ntasks-per-node=2 -o blocks --wrap 'srun --ntasks 2 -l sh -c "echo \$SLURM_CPUS_ON_NODE" | sort
    srun printenv SLURM_LAUNCH_NODE_IPADDR' &
wait
cat out spawner_hub.log blocks | plain

## a script that looks at itself, and submits the next
cat >first.sh <<'END'
#!/bin/bash
#SBATCH -t 5 -c 2 -o first.out -J first
scontrol show job "$SLURM_JOB_ID" | awk -F= '/Command=/ { print $2 }'
squeue -h -j "$SLURM_JOB_ID" -o '%T %l %C %j'
sbatch -Q -d "afterok:$SLURM_JOB_ID" -o next.out --wrap 'show JOB_NAME CPUS_ON_NODE; touch ended'
END
sbatch -Q first.sh
await '[[ -e ended ]]'
cat first.out next.out | plain

## empty values match no job, and names match theirs
a=$(submit -b now+1hour -J kept --wrap true)
for option in -n -u -p -A; do status scancel "$option" ''; done
status scancel -u user1 ''
for option in -j -u -n -p; do try squeue -h "$option" ''; done
try scontrol hold name=kept
queued "$a" %r JobHeldUser
try scontrol release name=other
squeue -h -o '%j %r'
try scontrol release JobName=kept
await "[[ \$(squeue -h -j $a -o %r) != JobHeldUser ]]"
try scontrol show job "$a" "$a"
sacct -P -j "$a" -o submitline,reqcpufreq,maxdiskreadnode,tresusageoutmin,associd | head -n 1
scancel "$a"

## the umask goes along
for mask in 077 002; do
    (umask "$mask"; finish -o "out$mask" --wrap 'umask; umask 027; srun sh -c umask'; srun -Q sh -c umask >>"out$mask") &
done
wait
stat -c '%n %a' out*
cat out*

## the fewest nodes that hold the processes
finish -n 8 -N 1-2 -o range --wrap 'show NNODES NTASKS TASKS_PER_NODE'
finish -n 6 --mem=1G -o memory --wrap 'show NNODES NTASKS MEM_PER_NODE; srun echo | wc -l'
finish -n 3 --mem=1G -o one --wrap 'show NNODES'
cat range memory one
srun -Q -n 8 -N 1-2 printenv SLURMD_NODENAME | sort | uniq -c

## a run of an array has a number of its own
a=$(submit -a 1-2 -o 'run-%j' --wrap 'echo $((SLURM_JOB_ID - SLURM_JOBID)) $(squeue -h -j $SLURM_JOB_ID -o %K | grep -x $SLURM_ARRAY_TASK_ID)
    ls run-$SLURM_JOB_ID | tr -d 0-9; srun sh -c "[ \$SLURM_JOB_ID = $SLURM_JOB_ID ] && echo same"')
queued "$a" %t 'CD CD'
cat run-* | sort

## variables stand for options
SLURM_NTASKS=2 SLURM_LABELIO=1 SLURM_JOB_NAME=named srun -Q printenv SLURM_JOB_NAME | sort
SLURM_NTASKS=2 SLURM_LABELIO=0 srun -Q -n 1 echo one
cat >job.sh <<'END'
#!/bin/bash
srun sh -c 'touch first; until [ -e second ]; do sleep 0.1; done' &
until [ -e first ]; do sleep 0.1; done
srun -J step sh -c 'echo $SLURM_JOB_NAME; touch second'
wait
srun --gres=fpga:1 true 2>/dev/null; echo "[$?]"
END
SLURM_OVERLAP=1 finish -n 1 -o out -e /dev/null job.sh
cat out

## a job that would wait in vain is canceled if it asks for that
a=$(submit -H --wrap false)
b=$(submit -d "afterok:$a" --kill-on-invalid-dep=yes --wrap true)
c=$(submit -d "afterok:$b" --kill-on-invalid-dep=yes --wrap true)
scontrol release "$a"
queued "$b,$c" %t 'CA CA'
squeue -h -t all -j "$b,$c" -o %T
status sbatch --kill-on-invalid-dep=maybe --wrap true
