# For gnuplot. `times` is a file with the output of `benchmarks collectives`.
set terminal svg size 900,560 font "sans,12" background "white"
set multiplot layout 2,3 margins 0.08,0.97,0.13,0.92 spacing 0.08,0.15
set logscale xy
set xrange [600:1.2e8]
set yrange [0.3:3e5]
set xtics ("1 KiB" 1024, "64 KiB" 65536, "1 MiB" 1048576, "64 MiB" 67108864)
set ytics ("1 µs" 1, "10 µs" 10, "100 µs" 100, "1 ms" 1e3, "10 ms" 1e4, "100 ms" 1e5)
set grid ytics
set key off
names = "Shardwire 'Open MPI' Gloo"
colors = "#0072b2 #d55e00 #777777"
set for [i=1:3] label i "● " . word(names, i) at screen 0.25 + 0.13 * i, 0.03 center textcolor rgb word(colors, i)
do for [way in "shm tcp"] {
  do for [name in "all_reduce reduce_scatter all_gather"] {
    set title name . " over " . way noenhanced
    rows = "< grep '^" . way . " *" . name . " ' " . times
    peers = way eq "tcp" ? 2 : 1
    plot for [i=0:peers] rows using 3:4+i with linespoints linewidth 2 pointtype 7 pointsize 0.5 \
      linecolor rgb word(colors, i + 1)
  }
}
