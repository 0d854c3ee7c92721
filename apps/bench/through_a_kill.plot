# For gnuplot. `steps` is a file with the output of through_a_kill.py.
set terminal svg size 820,260 font "sans,12" background "white"
killed = real(system("sed -n 's/^kill //p' " . steps))
data = "< grep '^step ' " . steps
set multiplot layout 1,2
set xlabel "Seconds of training"
set autoscale xfix
set grid
unset key
set arrow from killed, graph 0 to killed, graph 1 nohead dashtype 2 linecolor rgb "#d55e00"
set label "kill -9 of a server" at killed, graph 0.9 offset 1,0 textcolor rgb "#d55e00"
set title "Loss: the same bits as with no kill"
set ytics 0.05
set yrange [0.45:0.7]
plot data using 2:3 with lines linewidth 1.5 linecolor rgb "#0072b2"
set title "Milliseconds for each step"
set ytics autofreq
set yrange [0:*]
set offsets 0, 0, 25, 0
plot data using 2:4 with lines linewidth 1.5 linecolor rgb "#0072b2"
unset multiplot
