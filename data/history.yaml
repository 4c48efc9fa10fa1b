# What `assay history` follows besides speeds, and whose script `assay rma` runs. Only the built-in
# file counts, since it bears on verdicts. No vendor publishes such rates: the counts are Assay's
# own, and only warn.
#
# counters: totals, judged by their rise in the last four weeks. The first entry that matches counts.
#   metric    An extended shell pattern.
#   check     Of the finding, as are message, cause, action and repeat.
#   lifetime  It outlasts a boot. The others start again from zero.
#   at_boot   So many are usual while a node starts, and are not counted.
#   most      A greater rise warns.
#   growing   A rise of this many warns too, if it came on three days or more, at twice the earlier rate.
#   days      Rises on this many days warn, however small.
counters:
  - &memory
    metric: health/@(ecc.corrected_lifetime|sram.corrected)
    check: history/errors
    lifetime: true
    most: 1000
    growing: 50
    message: its corrected memory errors are growing
    cause: memory cells that are wearing out
    action: run memtest on it, and plan to replace it if they keep growing
    repeat: assay check
  - {<<: *memory, metric: health/ecc.corrected, lifetime: false}
  - <<: *memory
    metric: health/@(rows.corrected|rows.uncorrected|pages.retired|sram.uncorrected)
    most: 2
    growing: 2
    days: 2
    message: more and more of its memory goes bad
  - <<: *memory
    metric: host-health/edac.corrected
    lifetime: false
    action: find the module in the BMC's event log, and plan to replace it
    repeat: assay bench host-health
  # One bit in 10^12 at Gen5 x16 is 1.2 million in four weeks.
  - &bus
    metric: health/pcie.@(replays|aer.corrected)
    check: history/errors
    most: 1200000
    growing: 10000
    message: the errors on its PCIe path are growing
    cause: a contact, riser or retimer that is getting worse
    action: reseat the card
    repeat: assay check
  - <<: *bus
    metric: health/@(nvlink|xgmi|c2c).@(replays|crc_errors|effective_errors)
    message: the errors on its links are growing
    cause: a link that is getting worse
  - <<: *bus
    metric: health/@(nvlink|xgmi).recoveries
    most: 4
    growing: 3
    days: 3
    message: its links keep retraining
    cause: a link that is getting worse
  - &flaps
    metric: health/port.link_@(downs|recoveries)
    check: history/flaps
    at_boot: 6
    most: 4
    growing: 3
    days: 3
    message: the port flaps
    cause: a bad cable, transceiver or switch port
    action: clean and reseat the cable at both ends, then replace it
    repeat: assay check
  # InfiniBand's 120 an hour are 80,000 in four weeks, and its counters stop at 65,535.
  - <<: *flaps
    metric: health/port.@(symbol|receive)_errors
    check: history/errors
    at_boot: 100
    most: 60000
    growing: 1000
    days: 0
    message: the port's errors are growing

# faults: those that call for another part if they return. A setting, the driver or a cable causes
# none of them. `checks` is a pattern of the checks that show the fault, or of a kind of event.
faults:
  - name: uncorrectable memory errors
    checks: "@(xid/@(48|95|140|171|175)|amdgpu/uncorrectable|@(health|telemetry)/ecc.uncorrected)"
  - {name: a fall from the bus, checks: "@(xid/@(79|167)|amdgpu/off-bus)"}
  - {name: a fatal link error, checks: "@(xid/@(74|173)|amdgpu/link-error)"}
  - {name: a fatal PCIe error, checks: "@(kernel/pcie-fatal|health/pcie.aer.fatal)"}
  - {name: a failed reset, checks: amdgpu/reset-failed}
  - {name: a stop of its firmware, checks: "@(amdgpu/firmware|kernel/nic-firmware)"}
  - {name: wrong data, checks: mismatch}

# bug_reports: by the vendor's PCI id. A script without an `output` option prints its report.
bug_reports:
  - {vendor: 10de, program: nvidia-bug-report.sh, output: --output-file, file: nvidia-bug-report.log}
  - {vendor: "1002", program: rocm_techsupport.sh, file: rocm_techsupport.log}
